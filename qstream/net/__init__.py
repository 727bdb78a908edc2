"""What sources and sinks share: their interface, queues, credentials and connections."""
