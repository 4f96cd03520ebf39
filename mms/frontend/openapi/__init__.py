"""The OpenAPI description of the route table."""
