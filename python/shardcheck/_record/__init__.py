"""Writing one rank's record, in any framework. It imports only `_core`."""
