"""riskcurve inside other tools. Each needs an extra of its own."""
