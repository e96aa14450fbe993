"""The JSON and the rocpd database of AMD's rocprofv3."""
