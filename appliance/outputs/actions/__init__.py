"""`[[actions]]`: the press or release of a rule runs a command or calls a webhook."""
