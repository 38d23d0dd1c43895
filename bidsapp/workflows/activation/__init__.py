"""The rest-to-task analysis: basis, features, training, prediction and scores."""
