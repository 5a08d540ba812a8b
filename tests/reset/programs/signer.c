/* Signs two messages by ECDSA, with nonces from a generator in its own memory, and prints r and s of each. It waits
 * for the first message with its nonce already drawn. Usage: signer careless|careful */
#define OPENSSL_API_COMPAT 10100
#include "waiting.h"
#include <assert.h>
#include <cordon_reset.h>
#include <openssl/ec.h>
#include <openssl/obj_mac.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/random.h>

struct generator { uint8_t key[32]; uint64_t drawn; };

static const char *kind;
static EC_KEY *key;

static void seed(void *generator, const uint8_t fresh[32], void *unused) { memcpy(generator, fresh, 32); }

static void sign(void *state, void *signature) {
    struct generator *generator = state;
    generator->drawn++;
    BN_CTX *scratch = BN_CTX_new();
    const EC_GROUP *curve = EC_KEY_get0_group(key);
    BIGNUM *k = BN_bin2bn(SHA256(state, sizeof *generator, (uint8_t[32]){0}), 32, 0), *r = BN_new();
    EC_POINT *point = EC_POINT_new(curve);
    assert(EC_POINT_mul(curve, point, k, 0, 0, scratch) && EC_POINT_get_affine_coordinates(curve, point, r, 0, scratch));

    char message[64] = "";
    await_message(kind, message);
    uint8_t *digest = SHA256((uint8_t *)message, sizeof message, (uint8_t[32]){0});
    ECDSA_SIG *made = ECDSA_do_sign_ex(digest, 32, BN_mod_inverse(0, k, EC_GROUP_get0_order(curve), scratch), r, key);
    assert(ECDSA_do_verify(digest, 32, made, key) == 1);
    sprintf(signature, "%s %s ", BN_bn2hex(ECDSA_SIG_get0_r(made)), BN_bn2hex(ECDSA_SIG_get0_s(made)));
}

int main(int argc, char **argv) {
    kind = argv[1];
    key = EC_KEY_new_by_curve_name(NID_X9_62_prime256v1);
    struct generator own = {0};
    assert(EC_KEY_generate_key(key) && getrandom(own.key, 32, 0) == 32);
    cordon_reset_cell *cell = cordon_reset_cell_new(sizeof own, seed, 0);
    for (int round = 0; round < 2; round++) {
        char signature[160];
        if (strcmp(kind, "careless") == 0)
            sign(&own, signature);
        else
            assert(cordon_reset_cell_with(cell, sign, signature) == 0);
        fputs(signature, stdout);
    }
    puts("");
}
