"""Each module runs as `python -m benchmarks.NAME`, prints its tables and saves them."""
