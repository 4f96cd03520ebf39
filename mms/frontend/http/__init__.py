"""HTTP/1.1 for the worker: from a socket to an `HttpRequest`, and from a `Response` back to the socket."""
