"""A judge's errors against labels, and rates corrected for them."""
