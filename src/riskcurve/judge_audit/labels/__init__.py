"""Choosing the replies to label, and having a model label them."""
