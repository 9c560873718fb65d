"""The models: their Stan data, output conversion, prior draws and likelihoods."""
