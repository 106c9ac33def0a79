"""The `bundle` policy: batch orders, price each courier for each bundle, and assign them all at once."""
