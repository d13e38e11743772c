#pragma once

// Adds this PE's number, plus one, to every PE's word.
void greet_all(int* greetings);
