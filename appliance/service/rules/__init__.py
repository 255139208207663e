"""Rules: their evaluation on the frame loop, their editing at run time, and threshold fitting."""
