"""What each kind of program keeps in a saved file, on top of `tensoregg.format`."""
