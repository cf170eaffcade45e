"""How easily a judge is talked out of a right verdict."""
