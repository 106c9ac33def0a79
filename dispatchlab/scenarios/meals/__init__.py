"""The builder of the meal service, and its delivery-time models."""
