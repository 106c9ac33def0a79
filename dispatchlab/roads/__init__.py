"""Map import, the compiled road graph, routing, snapping and zones."""
