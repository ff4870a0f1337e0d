// Dots of packed signed bytes: one instruction in the shaders that are compiled with DOTS, and spelled out in the rest.

ivec4 unpack_bytes(uint word) {
    ivec4 x;
    EACH (i, 4) x[i] = bitfieldExtract(int(word), int(8 * i), 8);
    return x;
}

uint pack_bytes(ivec4 x) { return uint(x.x & 0xFF | (x.y & 0xFF) << 8 | (x.z & 0xFF) << 16 | x.w << 24); }

int integer_dot(ivec4 a, ivec4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

#ifdef DOTS
// OpSDot, with the capabilities DotProduct and DotProductInput4x8BitPacked.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6019, 6018 ],
                  id = 4450) int packed_dot(uint a, uint b, spirv_literal int format);

int byte_dot(uint a, uint b) { return packed_dot(a, b, 0); }
#else
int byte_dot(uint a, uint b) { return integer_dot(unpack_bytes(a), unpack_bytes(b)); }
#endif

int byte_sum(uvec2 words) { return byte_dot(words.x, 0x01010101u) + byte_dot(words.y, 0x01010101u); }
