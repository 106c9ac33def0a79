"""Built-in policies: matching, insertion and rebalancing. All use the same API as a plug-in policy."""
