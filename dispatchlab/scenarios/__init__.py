"""The scenario schema, scenario files, and the builders that turn a scenario into simulations."""
