"""Runs any recipe: plans parts, runs them on workers, and publishes whole files."""
