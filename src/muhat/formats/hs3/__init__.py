"""HS3, the HEP Statistics Serialization Standard."""
