"""What works on finished caches."""
