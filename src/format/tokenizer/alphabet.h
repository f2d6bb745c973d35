// How tokens spell bytes: in GPT-2's alphabet, which has a printable character for each, or as <0x0A>.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Writes the one or two bytes that spell `byte`, and returns how many.
size_t ow_alphabet_spell(uint8_t byte, char *spelling);
// The byte that a character spells, or -1.
int ow_alphabet_byte(int32_t code);
// The byte that a token such as <0x0A> stands for, or -1.
int ow_fallback_byte(const char *token, size_t length);
