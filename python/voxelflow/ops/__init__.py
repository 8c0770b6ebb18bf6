"""The functions, each with the gradients of its ops."""
