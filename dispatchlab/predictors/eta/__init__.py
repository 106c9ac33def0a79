"""Travel time prediction: link times fitted to trips, five models that use them, and their serving."""
