"""What everything else rests on: checks on input, closed forms and matrix algebra."""
