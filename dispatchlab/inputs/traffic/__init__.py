"""The speeds that the platform plans by, their fit to a log, and the true traffic."""
