"""The `dial-a-ride` policy: a schedule for every shift, with bookings confirmed as they are made."""
