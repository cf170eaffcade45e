"""What an attacker spends: `cost`."""
