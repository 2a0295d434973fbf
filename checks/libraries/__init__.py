"""Libraries that TVM exported: read as data, and judged against a machine."""
