"""A judge's errors, and rates corrected for them."""
