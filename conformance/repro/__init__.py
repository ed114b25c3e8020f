"""From a failing case to a small script that needs only the framework and NumPy."""
