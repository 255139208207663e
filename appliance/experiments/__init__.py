"""`emosense study`: the experiments of the published methods, and the tables that compare them."""
