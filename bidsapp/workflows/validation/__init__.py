"""``group --model``: score stored models on another dataset, and train nothing."""
