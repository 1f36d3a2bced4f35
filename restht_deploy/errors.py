"""Failures that the user can act on. The command line prints each as one line."""


class ResthtError(Exception):
    """The base of every error that this package raises on purpose."""


class VideoError(ResthtError):
    """A video, stream or camera cannot be read."""


class ModelError(ResthtError):
    """A checkpoint or bundle is missing, damaged or of the wrong kind."""


class BackendError(ResthtError):
    """A back end cannot run here, or gives wrong numbers."""


class DatasetError(ResthtError):
    """A dataset or recipe file is malformed."""


class OutputError(ResthtError):
    """A result cannot be written where it was asked for."""
