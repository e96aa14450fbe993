"""The parent's side of a recording: run the program, and turn its journals into traces."""
