"""What every other subpackage uses: errors, files, settings files and parallel work."""
