"""What `status`, the status page and the metrics report, as typed data."""
