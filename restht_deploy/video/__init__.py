"""Files, streams and cameras -> frames -> keyframes."""
