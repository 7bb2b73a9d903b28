"""A quick part of each release's own tests passes against today's daemon.

Those chosen do not depend on the wording of a message, which may improve.
"""

import os
from concurrent.futures import ThreadPoolExecutor

from tests.releases.conftest import FIRST
from tests.releases.running import python_output
from tests.support.processes import ROOT

# These use only the client's public names, so they run on today's client too.
PUBLIC = {
    "e2e/test_writing.py": [
        "records_are_copied_and_arrive_without_a_flush",
        "resume_continues_after_a_close",
        "masked_rows_leave_no_gap",
        "clearing_keeps_positions_and_writers",
    ],
    "e2e/test_sampling.py": [
        "fresh_windows_come_first_and_once",
        "overwritten_windows_are_never_served",
        "span_lets_slices_hang_over_the_ends",
        "a_short_episode_is_padded_and_marked",
        "streams_written_in_turn_give_one_window_each",
        "transitions_keep_their_stored_flags",
        "cross_episodes_is_cut_only_by_gaps",
        "marks_go_on_the_batch_and_never_on_stored_data",
        "looking_consumes_nothing",
        "max_records_ages_out_abandoned_streams",
        "read_returns_the_part_that_is_held",
    ],
    "e2e/test_updates.py": [
        "an_update_patches_chosen_keys_and_leaves_the_batch_alone",
        "old_handles_never_reach_other_records",
        "masks_choose_records_or_elements",
        "of_duplicates_the_last_wins_or_the_highest_version",
        "priorities_set_chances_and_weights",
        "priorities_in_the_background_are_copied_and_keep_their_order",
    ],
}
OF_THE_DAEMON = {
    # Its proxy drops replies, and today's client on this host sends no writes through a proxy.
    "e2e/test_writing.py": ["a_lost_acknowledgement_stores_nothing_twice"],
    "e2e/test_training.py": [
        "parameters_come_back_as_they_were_and_can_be_waited_for",
        "no_fresh_window_goes_to_two_learners",
    ],
    "e2e/test_compression.py": ["a_compressed_table_serves_what_a_plain_one_does"],
    "e2e/test_shards.py": [
        "any_address_or_the_whole_list_leads_to_the_same_table",
        "a_new_record_gets_the_largest_priority_of_any_shard",
        "fresh_windows_of_all_shards_come_first_and_once",
        "short_slices_texts_and_tensordicts_are_joined",
        "updates_reach_the_shard_of_each_handle",
        "a_vector_writer_spans_shards",
        "administration_and_parameters",
    ],
}
# The first release shares no memory on conda's Pythons, which lack this.
if hasattr(os, "memfd_create"):
    OF_THE_DAEMON["e2e/test_shared_memory.py"] = [
        "a_buffer_is_reused_only_after_its_arrays_are_gone"
    ]
OF_THE_CLIENT = {
    "e2e/test_docs.py": ["the_snippets_run"],
    "parity/test_adapter.py": [
        "batch_dimensions_are_streams_and_the_last_of_extend_is_time",
        "routing_dim_names_the_streams",
        "routing_key_names_the_streams_as_they_turn_up",
        "end_streams_and_empty",
        "transforms_run_both_ways_and_info_has_torchrls_keys",
        "iteration_with_prefetch_keeps_the_order",
        "with_a_schema_absent_keys_are_zeros",
    ],
}
# Later releases have moved or renamed these.
ONLY_IN_THE_FIRST = {
    "clearing_keeps_positions_and_writers",
    "a_lost_acknowledgement_stores_nothing_twice",
    "the_snippets_run",
}
# It stops the run if Python finds another client than the one that is meant.
RUN = """
import sys, pytest, replayring
assert replayring.__file__.startswith(sys.argv[1]), replayring.__file__
sys.exit(pytest.main(["--disable-plugin-autoload", "-p", "pytest_timeout", *sys.argv[2:]]))
"""


def test_they_pass_on_the_released_client_and_on_todays(release, request):
    absent = set() if request.node.callspec.id == FIRST else ONLY_IN_THE_FIRST

    def run(checkout, own):
        tests = [(file, name) for file, names in [*PUBLIC.items(), *own.items()] for name in names]
        ids = [f"tests/{file}::test_{name}" for file, name in tests if name not in absent]
        python_output(
            "-c", RUN, checkout, "-q", "--tb=short", *ids, client_of=checkout, cwd=release
        )

    with ThreadPoolExecutor() as pool:
        on_the_released = pool.submit(run, release, OF_THE_DAEMON)
        on_todays = pool.submit(run, ROOT, OF_THE_CLIENT)
    on_the_released.result()
    on_todays.result()
