"""Reading and writing wheels, packed, unpacked and installed."""
