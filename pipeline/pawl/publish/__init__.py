"""What leaves Pawl for people to read or serve: reports and exports."""
