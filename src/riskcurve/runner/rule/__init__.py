"""Running until a spec's [gate] is decided, or its [forecast] is narrow enough."""
