"""`emosense bench`: throughput and real-time CPU usage, compared with baseline pipelines."""
