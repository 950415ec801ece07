/* Log-mel and MFCC features of one clip, frame by frame. firmware_export/metadata.py gives the formulas. */

typedef struct {
    uint32_t fft_size, window_length, hop, lead, frames;
    uint32_t bands, values; /* mel filters, and the values that a frame keeps of them */
    uint32_t deltas, delta_width, trimmed_frames;
    bool squared; /* filter powers, not magnitudes */
    float log_offset;
    const uint16_t *spans; /* each filter's first bin and number of bins */
    const float *weights, *dct, *delta_taps;
} mel_plan;

static inline void mel_start(const mel_plan *plan, mel_progress *progress, int16_t *frame)
{
    for (uint32_t index = 0; index < plan->fft_size; index++) {
        frame[index] = 0;
    }
    progress->filled = (int32_t)plan->lead;
    progress->analysed = 0;
    progress->delivered = plan->trimmed_frames;
}

/* Take samples until a frame is whole, and say whether one is. Null `*samples` stands for silence. */
static inline bool mel_fill(const mel_plan *plan, mel_progress *progress, int16_t *frame, const int16_t **samples,
                            uint32_t *count)
{
    const int32_t filled = progress->filled; /* negative between frames that do not touch */
    const uint32_t wanted = (uint32_t)((int32_t)plan->window_length - filled);
    const uint32_t taken = *count < wanted ? *count : wanted, skipped = filled < 0 ? (uint32_t)-filled : 0;
    if (progress->analysed == plan->frames) {
        return false;
    }
    if (*samples) {
        const int16_t *const from = *samples;
        UNROLL_FOUR_TIMES
        for (uint32_t index = skipped; index < taken; index++) {
            frame[filled + (int32_t)index] = from[index];
        }
        *samples += taken;
    } else {
        for (uint32_t index = skipped; index < taken; index++) {
            frame[filled + (int32_t)index] = 0;
        }
    }
    *count -= taken;
    progress->filled += (int32_t)taken;
    return taken == wanted;
}

/* Turn the powers in `bins` into a frame's values in `history`, and move the frame on. `mel` is scratch space. */
static inline void mel_analyse(const mel_plan *plan, mel_progress *progress, int16_t *frame, float *bins, float gain,
                               float *mel, float *history)
{
    float *const values = history + progress->analysed++ % plan->delta_width * plan->values;
    float *const logarithms = plan->dct ? mel : values;
    const float *weight = plan->weights;
    float scale = gain / 32768.0f;
    if (plan->squared) {
        scale *= scale;
    } else {
        take_roots(bins, plan->fft_size / 2);
    }
    for (uint32_t band = 0; band < plan->bands; band++) {
        const float *bin = bins + 2 * plan->spans[2 * band];
        float sum = 0.0f;
        UNROLL_FOUR_TIMES
        for (const float *const end = weight + plan->spans[2 * band + 1]; weight < end; weight++, bin += 2) {
            sum += *weight * *bin;
        }
        logarithms[band] = float_log(sum * scale + plan->log_offset);
    }
    for (uint32_t row = 0; plan->dct && row < plan->values; row++) {
        float sum = 0.0f;
        for (uint32_t band = 0; band < plan->bands; band++) {
            sum += plan->dct[row * plan->bands + band] * logarithms[band];
        }
        values[row] = sum;
    }
    for (uint32_t index = plan->hop; index < plan->window_length; index++) {
        frame[index - plan->hop] = frame[index];
    }
    progress->filled -= (int32_t)plan->hop;
}

/* Write the next frame's values and deltas to `features`, if the frames that its deltas need have come. */
static inline bool mel_deliver(const mel_plan *plan, mel_progress *progress, const float *history, float *features)
{
    const uint32_t frame = progress->delivered, width = plan->delta_width, reach = width / 2;
    const uint32_t ready = progress->analysed == plan->frames ? plan->frames + reach - plan->trimmed_frames
                                                              : progress->analysed;
    if (frame + reach >= ready) {
        return false;
    }
    for (uint32_t index = 0; index < (1 + plan->deltas) * plan->values; index++) {
        features[index] = index < plan->values ? history[frame % width * plan->values + index] : 0.0f;
    }
    for (uint32_t tap = 0; tap < plan->deltas * width; tap++) {
        const uint32_t unclamped = frame + tap % width < reach ? 0 : frame + tap % width - reach;
        const uint32_t neighbour = unclamped < plan->frames ? unclamped : plan->frames - 1;
        const float *const from = history + neighbour % width * plan->values;
        float *const to = features + (1 + tap / width) * plan->values;
        for (uint32_t index = 0; index < plan->values; index++) {
            to[index] += plan->delta_taps[tap] * from[index];
        }
    }
    progress->delivered++;
    return true;
}
