"""The builder of the ride service, with its destination models and training demand."""
