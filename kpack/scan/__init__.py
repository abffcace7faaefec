"""Read anything that holds GPU code into an `Inventory`. A scan only reads; it decides nothing."""
