"""The one harness. Everything that convlab times goes through `harness.Harness`."""
