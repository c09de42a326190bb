"""What runs in the sandbox, where this folder is all there is of Pawl. Each import here is paid for by every grade."""
