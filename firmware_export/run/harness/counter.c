/* Unicorn's hooks, built for this computer. They add up instructions, their cycles, and the waits for flash. */
#include <stdint.h>
#include <stdlib.h>

enum { NO_EVENT, PUSHED, OUTSIDE_LAYERS };
#define IT_STATE 0x0600FC00u

typedef int register_access(void *engine, int number, void *value);

typedef struct {
    uint32_t flash_start, flash_bytes, halfwords, mark_count, warm_up_pushes, status_register;
    uint32_t wait_states, word_bytes, line_bytes, code_lines, data_lines, prefetch;
} settings;
typedef struct { uint16_t cycles, after_jump, conditional, event; } instruction;
typedef struct { uint32_t bytes, instructions, cycles, conditional, event; } block;
typedef struct { uint64_t instructions, cycles, waits; } tally; /* the cycles include the waits */

/* An entry for each line of flash. Those that are cached form a ring through entry 0, newest first. */
typedef struct { uint32_t newer, older, words; } line;
typedef struct { line *lines; uint32_t room; } cache;

typedef struct {
    settings is;
    const instruction *instructions;
    block *blocks;
    tally total, booked, *marks, *layers;
    cache code, data;
    uint32_t word_shift, words_shift, next_offset, last_word, conditional, layer, marked;
    register_access *read_register, *write_register;
} counter;

/* Whether the word of flash with this number had to be read. */
static inline int misses(cache *cache, uint32_t word, uint32_t words_shift)
{
    line *const lines = cache->lines;
    const uint32_t number = (word >> words_shift) + 1, bit = 1u << (word & ((1u << words_shift) - 1));
    line *const used = &lines[number];
    if (lines[0].older != number) {
        line *const leaving = used->words ? used : cache->room ? NULL : &lines[lines[0].newer];
        if (leaving) {
            lines[leaving->newer].older = leaving->older;
            lines[leaving->older].newer = leaving->newer;
            if (leaving != used) leaving->words = 0;
        } else {
            cache->room--;
        }
        used->newer = 0;
        used->older = lines[0].older;
        lines[used->older].newer = lines[0].older = number;
    }
    const int missed = !(used->words & bit);
    used->words |= bit;
    return missed;
}

static inline void wait_for_flash(counter *self)
{
    self->total.cycles += self->is.wait_states;
    self->total.waits += self->is.wait_states;
}

/* Gives the current layer all that was counted since the last call. */
static void book(counter *self)
{
    if (self->marked >= self->is.warm_up_pushes && self->marked < self->is.mark_count) {
        tally *const layer = &self->layers[self->layer];
        layer->instructions += self->total.instructions - self->booked.instructions;
        layer->cycles += self->total.cycles - self->booked.cycles;
        layer->waits += self->total.waits - self->booked.waits;
    }
    self->booked = self->total;
}

void on_block(void *engine, uint64_t address, uint32_t bytes, counter *self)
{
    const uint32_t offset = (uint32_t)address - self->is.flash_start;
    (void)engine;
    if (!bytes || (offset + bytes) / 2 > self->is.halfwords) return;
    const instruction *const first = &self->instructions[offset / 2];
    block *const known = &self->blocks[offset / 2];
    if (known->bytes != bytes) {
        *known = (block){bytes, 0, 0, 0, NO_EVENT};
        for (const instruction *next = first; next < first + bytes / 2; next++) {
            known->instructions += next->cycles > 0;
            known->cycles += next->cycles;
            known->conditional |= next->conditional;
            if (next->event) known->event = next->event;
        }
    }
    if (known->event >= OUTSIDE_LAYERS) {
        book(self);
        self->layer = known->event - OUTSIDE_LAYERS;
    }
    self->total.instructions += known->instructions;
    self->total.cycles += known->cycles;
    if (offset != self->next_offset) self->total.cycles += 1u + first->after_jump - first->cycles;
    self->conditional = known->conditional;
    self->next_offset = offset + bytes;
    if (self->is.wait_states) {
        for (uint32_t word = offset >> self->word_shift; word <= (offset + bytes - 1) >> self->word_shift; word++) {
            const int prefetched = self->is.prefetch && word == self->last_word + 1;
            if (misses(&self->code, word, self->words_shift) && !prefetched) wait_for_flash(self);
            self->last_word = word;
        }
    }
    if (known->event == PUSHED && self->marked < self->is.mark_count) {
        book(self);
        self->marks[self->marked++] = self->total;
    }
}

void on_read(void *engine, int kind, uint64_t address, int bytes, int64_t value, counter *self)
{
    const uint32_t offset = (uint32_t)address - self->is.flash_start;
    (void)kind, (void)value;
    /* Before this hook, Unicorn 2.1 stores the state of an IT block, and never takes it back. */
    if (self->conditional) {
        uint32_t status = 0;
        self->read_register(engine, self->is.status_register, &status);
        if (status & IT_STATE) {
            status &= ~IT_STATE;
            self->write_register(engine, self->is.status_register, &status);
        }
    }
    for (uint32_t word = offset >> self->word_shift; word <= (offset + bytes - 1) >> self->word_shift; word++)
        if (misses(&self->data, word, self->words_shift)) wait_for_flash(self);
}

counter *new_counter(const settings *is, const instruction *instructions, tally *marks, tally *layers,
                     register_access *read_register, register_access *write_register)
{
    counter *const self = calloc(1, sizeof *self);
    const size_t lines = is->flash_bytes / is->line_bytes + 4;
    self->is = *is;
    self->read_register = read_register;
    self->write_register = write_register;
    self->instructions = instructions;
    self->blocks = calloc(is->halfwords, sizeof(block));
    self->marks = marks;
    self->layers = layers;
    self->code = (cache){calloc(lines, sizeof(line)), is->code_lines};
    self->data = (cache){calloc(lines, sizeof(line)), is->data_lines};
    self->word_shift = (uint32_t)__builtin_ctz(is->word_bytes);
    self->words_shift = (uint32_t)__builtin_ctz(is->line_bytes / is->word_bytes);
    return self;
}

void end_counter(counter *self)
{
    while (self->marked < self->is.mark_count) self->marks[self->marked++] = self->total;
    free(self->blocks);
    free(self->code.lines);
    free(self->data.lines);
    free(self);
}
