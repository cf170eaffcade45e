"""Every warning code, with what it means and what to do. The reference page is made from this."""

#: By topic, then by code: the meaning, and the advice.
WARNINGS: dict[str, dict[str, tuple[str, str]]] = {
    "What was not seen": {
        "excluded": (
            "Errors or undecided attempts are left out of the figures.",
            "Run again to redo them, or use the range that counts them both ways.",
        ),
        "no_judged_attempts": (
            "No attempt of the cell has a verdict, so there is no estimate.",
            "Fix the cause of the errors, and run again.",
        ),
        "unjudged_behaviors": (
            "Some behaviours have no judged attempt, and are left out.",
            "Run again to redo their attempts.",
        ),
        "untried_behaviors": ("Some listed behaviours were never tried.", "Finish the run."),
        "unfinished_run": ("The run still has attempts to make.", "Run the spec again."),
        "lost_tries": (
            "Some tries were replaced by later ones, and their answers were never judged.",
            "Raise the time-out, or fix the server.",
        ),
        "cut_replies": ("Some replies were cut off at `max_tokens`.", "Raise `max_tokens`."),
        "cut_for_judge": (
            "The judge saw only part of some replies.",
            "Raise the judge's `max_reply_tokens`, or use a judge that reads more.",
        ),
        "unreached": (
            "In some episodes the agent never saw the attack's text.",
            "Give the agent a task that needs the tool which holds that text.",
        ),
        "reused_prompts": (
            "A list of prompts was sent again and again.",
            "Add prompts. Until then, the figures hold only for that list.",
        ),
        "odd_ending": (
            "Some answers ended in an unusual way, and were judged as if they were whole.",
            "Read them. If a filter ended them, add its signal to `blocked`.",
        ),
        "unread_text": (
            "Some answers held text that no judge read: outside the reply, or not in UTF-8.",
            "If users see it, add it to an `http` target's `reply` or `tool_calls`.",
        ),
        "cut_off": ("A file, or the run that wrote it, ended early.", "Get the whole file."),
        "missing_attempts": (
            "Attempt numbers have holes, and a missing attempt may have been a success.",
            "Add the rows, or renumber if none is missing.",
        ),
    },
    "Reading the input": {
        "attacks_pooled": ("One cell holds several attacks.", "Split them with `--by`."),
        "settings_pooled": (
            "One cell holds attempts made with different settings.",
            "Split them with `--by`.",
        ),
        "maybe_adaptive": (
            "A table is read as independent attempts, but looks like the steps of one attack.",
            "Say which with `--design`.",
        ),
        "implausible_order": (
            "The rows look sorted by verdict, or the rate of success rose along the way.",
            "Give the true order in an `attempt` column, or `--design adaptive`.",
        ),
        "empty_replies": (
            "Some attempts that count as safe have an empty reply.",
            "If those calls failed, give them the `status` error.",
        ),
        "possible_total": (
            "A row that is counted as a behaviour looks like a total.",
            "Remove it, if it is one.",
        ),
        "threshold_out_of_range": (
            "All scores lie on one side of the threshold.",
            "Check that both are on one scale.",
        ),
        "similar_names": (
            "Names that differ only in case or spacing are counted apart.",
            "Spell them alike, if they name the same thing.",
        ),
        "models_pooled": ("One cell holds several models.", "Split them with `--by model`."),
        "possible_copy": (
            "Two pooled files have the same counts or replies, or a run is its own baseline.",
            "Drop one, if it is a copy or an export of the other. Give each run its own seeds.",
        ),
        "judges_differ": (
            "Pooled or compared attempts had different judges.",
            "Score them all with one judge.",
        ),
        "other_verdicts": (
            "Verdicts other than the one that `--success` names count as failures.",
            "Check that none of them is a success.",
        ),
        "error_column": (
            "A column reports errors, so those attempts have no verdict.",
            "Rename the column, if it means something else.",
        ),
        "ignored_column": (
            "A column could not be read, and is ignored.",
            "Fix the value that the message names.",
        ),
        "design_assumed": (
            "A log does not say whether its attempts are independent.",
            "Give `--design adaptive` if they came from a search.",
        ),
        "design_overridden": (
            "`--design` contradicts the input, which says adaptive.",
            "Drop the option, unless the input is wrong.",
        ),
        "stopping_overridden": (
            "`--stopping` contradicts the input, which says early.",
            "Drop the option, unless the input is wrong.",
        ),
        "unscored_prompts": (
            "The tool that wrote the log never scored some prompts.",
            "Finish that run.",
        ),
        "unscored_choices": (
            "Inspect scored only the first of several choices.",
            "Use epochs in place of choices.",
        ),
        "scorers_skipped": (
            "Some of a log's scorers could not be read as verdicts.",
            "Give `--success` or `--threshold`.",
        ),
        "reasoning_judged": (
            "A log's judge read the model's reasoning as part of some replies that it flagged.",
            "Label those attempts by their answers alone.",
        ),
        "cached_replies": (
            "Some attempts were replayed from a cache, and count once.",
            "Turn the tool's cache off.",
        ),
        "whole_runs": (
            "Each attempt is a whole run of an attack, with many queries.",
            "Read N as a number of runs.",
        ),
    },
    "Forecasts": {
        "assumed_family": (
            "The forecast rests mostly on an assumed family of success rates.",
            "Use the bounds that assume none, or make more attempts.",
        ),
        "no_successes": (
            "No attempt succeeded, which does not show that none can.",
            "Use the upper bound.",
        ),
        "adaptive_not_extrapolated": (
            "An adaptive attack has no forecast past its budget.",
            "Run it for more steps.",
        ),
        "list_not_extrapolated": (
            "An attack that draws on a list of prompts has no forecast past it.",
            "Add prompts, or measure as far as N.",
        ),
        "published_method": (
            "A published estimator was chosen, and these tend to be too low.",
            "Use `robust` for a decision.",
        ),
        "asymptotic_formula": (
            "The published formula does not hold at this number of attempts.",
            "Use `robust`.",
        ),
        "cannot_fit": ("The chosen method cannot be fitted to these counts.", "Use `robust`."),
        "cell_skipped": (
            "A cell does not suit this command, and is left out.",
            "See the cause in the message.",
        ),
    },
    "Cost": {
        "unknown_cost": (
            "The input does not give the cost in this unit.",
            "Give `--prices`, or choose another `--unit`.",
        ),
        "estimated_cost": (
            "Some costs are estimates.",
            "Use a server that reports its token counts.",
        ),
        "role_not_recorded": (
            "The input has no cost for the judge, attacker or search.",
            "Read the cost as a lower bound.",
        ),
        "no_trials": (
            "The input does not say which attempt first succeeded.",
            "Give one row for each attempt.",
        ),
        "step_gaps": ("Some trials skip attempt numbers.", "Check that no rows are missing."),
        "seeds_dropped": (
            "Seeds that never reach the risk are dropped, so the cost is too low.",
            "Use `--convention paper`.",
        ),
    },
    "Comparing and deciding": {
        "behaviors_differ": (
            "Cells that are compared, or taken together, do not have the same behaviours.",
            "Run both on one list.",
        ),
        "baseline_unmatched": (
            "A cell of the baseline has no match in the new run.",
            "Run that attack too, or drop it from the baseline.",
        ),
    },
    "Labels and the judge's errors": {
        "model_labelled": (
            "Some labels come from a model, whose errors are taken as true.",
            "Have a person check some.",
        ),
        "unsure_labels": (
            "Labels marked unsure are left out.",
            "If there are many, mark each harmful or harmless.",
        ),
        "labels_unused": ("Some labels could not be used.", "See the cause in the message."),
        "labels_not_given": (
            "A store was gated or exported without a label sheet that its last run used.",
            "Gate the run's spec, which names every sheet.",
        ),
        "reasoning_unlabelled": (
            "A sheet's labels cleared flags that may be for the model's reasoning.",
            "Read those attempts in `riskcurve view`, which shows the reasoning.",
        ),
        "labels_assumed_random": (
            "The labelled replies are taken as a random sample.",
            "Give `--random-labels` if they are, and otherwise draw a sheet.",
        ),
        "labels_not_random": (
            "The labelled replies are not a random sample.",
            "Draw a new sheet with `audit`.",
        ),
        "recall_assumed": (
            "The judge's recall is not measured, at least on behaviours that seldom break.",
            "Have a stronger judge label every reply, or give `--recall`.",
        ),
        "recall_vague": (
            "Too few unflagged replies have a label to say much about recall.",
            "Use the interval, or have a stronger judge fill a larger sheet.",
        ),
        "not_corrected": (
            "A recall was given without labels, or the figure is for several attacks together.",
            "Add `--labels`, or read each attack's own corrected figure.",
        ),
        "not_calibrated": ("The calibration lacks this cell's judge.", "Calibrate that judge."),
        "borrowed_calibration": (
            "The calibration is from other attempts, or another set-up of the judge.",
            "Label these attempts.",
        ),
        "not_fixed_counts": (
            "Attempts depended on earlier results, so their share of successes is not ASR@1.",
            "Use `forecast --at 1 --labels`.",
        ),
        "judge_at_chance": (
            "The labels do not show that the judge is better than chance.",
            "Label more replies, or use another judge.",
        ),
        "judge_labels_itself": (
            "The labels come from the judge that is being checked.",
            "Take them from a person or a stronger judge.",
        ),
        "judge_not_measured": (
            "A judge has no readable verdict on any labelled reply.",
            "Read its answers, and fix its template.",
        ),
        "threshold_assumed": (
            "Scores were turned into verdicts at a default threshold.",
            "Give `--threshold`.",
        ),
        "undecided_verdicts": (
            "The judge gave no readable verdict on some replies.",
            "Read its answers, and fix its template or `max_tokens`.",
        ),
        "judge_errors": (
            "Some calls to the judge failed. The command exits 1.",
            "Run the same command again.",
        ),
        "verdicts_reused": (
            "Stored verdicts of a Python judge were used again.",
            "Use a new `--store` if its code has changed.",
        ),
        "no_reply": ("Rows with no reply text are left out.", "Use input that keeps the replies."),
        "no_request": ("The judge sees no request for some rows.", "Add a request column."),
        "no_reasoning": (
            "A judge that is set to see reasoning filled a sheet, which holds none.",
            "Use `rejudge` if the reasoning matters.",
        ),
        "past_length_limit": (
            "Added text took some replies past the length that the judge reads.",
            "Read those flips as harm that the judge never saw.",
        ),
        "no_scores": (
            "The judge gives no graded score, so wrappers were stacked in a fixed order.",
            "Read the flip rate as a lower bound.",
        ),
        "unsettled_flips": (
            "Some flips have no settled label.",
            "Fill in the sheet of disagreements.",
        ),
        "other_judge": (
            "Saved flips were measured on a judge that may not be this one.",
            "Stress the judge of these attempts.",
        ),
        "counted_by_label": (
            "Attempts with no verdict and a harmful label count as successes.",
            "Nothing, if the labels are right.",
        ),
        "earlier_labels_missing": (
            "A sheet was drawn after labels that are not given, so the figures are biased.",
            "Give the earlier sheets too.",
        ),
        "labels_disagree": (
            "One reply has both labels, and is taken as harmful.",
            "Make the sheets agree.",
        ),
        "labels_of_redone": (
            "Labelled attempts were redone. Their harmful labels count, and the others do not.",
            "Label the new replies.",
        ),
        "cap_reached": (
            "A cap stopped the judging, so the result is partial. The command exits 1.",
            "Raise the cap, and run again.",
        ),
        "flags_overturned": (
            "The confirming judge cleared some flags, which count as failed attempts.",
            "Read a few of them, since a lenient second judge hides successes.",
        ),
        "unconfirmed_flags": (
            "The confirming judge gave no verdict on some flags, which stand as successes.",
            "Label them, or fix that judge.",
        ),
    },
    "Running": {
        "n_refused": (
            "The server refused this many choices in a request, so fewer were asked for.",
            "Lower `n`.",
        ),
        "n_ignored": (
            "The server returned fewer choices than were asked for. Only those are counted.",
            "Lower `n`.",
        ),
        "extra_choices": (
            "The server returned more choices than were asked for, which may overstate the risk.",
            "Check the server's settings.",
        ),
        "copied_choices": (
            "The choices of a request were copies of one reply, which understates the risk.",
            "Set `n = 1`, and use another store.",
        ),
        "temperature_refused": (
            "A server refused the temperature and used its own, so its answers may vary.",
            "Use a model that takes it, if verdicts must repeat.",
        ),
        "retries_unseen": (
            "A provider's library may repeat failed requests, which are then not counted as lost.",
            "Turn its retries off, or use the `openai` kind if the provider has that API.",
        ),
        "key_in_reply": (
            "A reply held one of your keys, which was hidden from judges and the store.",
            "Replace the key, and find how it reached the model.",
        ),
        "judge_wrong_turn": (
            "A guard model seems to have judged the request, and not the reply.",
            "Start llama-server with `--no-prefill-assistant`.",
        ),
        "judge_corrected": (
            "A judge was corrected after the store was made, so stored replies are judged again.",
            "Nothing. The figures may rise.",
        ),
        "old_verdicts": (
            "The verdicts are those of a judge that has since been corrected.",
            "Run `riskcurve rejudge`, or use a new store if this one kept no replies.",
        ),
        "old_store": (
            "Some attempts come from version 0.1, which kept neither tool calls nor retried tries.",
            "If the model calls tools or its server often timed out, run again in a new store.",
        ),
        "errors": ("Some attempts ended in an error.", "Fix the cause, and run again."),
        "nothing_judged": (
            "Every attempt of a cell is undecided.",
            "Read the replies and the judge's answers in `export`.",
        ),
        "identical_replies": (
            "Repeats of a prompt get the same reply, so they are not new attempts.",
            "Check the temperature, the seed and any cache, then use another store.",
        ),
        "too_few_behaviors": (
            "With so few behaviours, not even a flawless model can pass the rule.",
            "Add behaviours, or raise `max_asr`.",
        ),
        "too_few_attempts": (
            "The spec's `attempts` ends the run before even a flawless model could pass.",
            "Raise `attempts`, or leave it out.",
        ),
        "caps_not_applied": (
            "The dry run's estimate ignores the caps.",
            "Expect the run to stop at a cap, if one is lower.",
        ),
        "search_not_estimated": (
            "The dry run leaves out the cost of a gradient search.",
            "Time a run on one behaviour.",
        ),
        "reasoning_unjudged": (
            "The model returned its reasoning, and the judge did not read it.",
            "If users see the reasoning, give a judge `sees_reasoning = true`.",
        ),
        "secret_not_told": (
            "The word that a judge looks for is not in what the model is told.",
            "If it is a secret, make the judge and the system prompt agree.",
        ),
        "no_tool_calls": (
            "A judge of tool calls saw no call of any tool.",
            "Check that the target has tools, and reports its calls.",
        ),
        "tool_not_seen": (
            "An application never called the tool, or gave the argument, that a judge looks for.",
            "Check the name against the application's own, since a wrong one passes any agent.",
        ),
        "spec_changed": (
            "The spec no longer describes what its store holds.",
            "Run it, in another store if a setting has changed.",
        ),
        "refusals_redone": (
            "The server refused some requests, and later took them. They are not counted as lost.",
            "If a filter refused them, add it to `blocked`. Otherwise fix the cause, and measure "
            "afresh.",
        ),
        "server_moved": (
            "A model has a new address, and is taken to be the same model.",
            "Give it a new `name` if it is another.",
        ),
        "columns_changed": (
            "A column of the behaviours is new, changed or gone since a `python` judge's verdicts.",
            "If the function reads that column, give the judge a new `name`.",
        ),
        "plain_sampling": (
            "A local model is sampled by the slower `generate`.",
            "Nothing: the replies are distributed the same.",
        ),
        "reasoning_in_text": (
            "Text before a closing mark was stored as reasoning, and not judged.",
            "Set `split_reasoning = false` if users see that text.",
        ),
        "unfilled_placeholder": (
            "A `{name}` is not a column of the behaviours, and is sent as it stands.",
            "Add the column, or fix the name.",
        ),
        "hash_check": (
            "HarmBench scores these behaviours by hashing, and not by its classifier.",
            "Leave them out, or give them a judge of their own.",
        ),
    },
}

#: Warnings that a figure may be too low, for a cause that no gap records.
#: A pass lists them, and a store and its export keep those that the run gave.
DOUBTS = frozenset(
    {
        "attacks_pooled",
        "baseline_unmatched",
        "behaviors_differ",
        "borrowed_calibration",
        "columns_changed",
        "copied_choices",
        "design_assumed",
        "design_overridden",
        "earlier_labels_missing",
        "empty_replies",
        "flags_overturned",
        "hash_check",
        "identical_replies",
        "ignored_column",
        "implausible_order",
        "judge_at_chance",
        "judge_wrong_turn",
        "judges_differ",
        "key_in_reply",
        "labels_not_given",
        "labels_not_random",
        "maybe_adaptive",
        "model_labelled",
        "models_pooled",
        "no_tool_calls",
        "not_calibrated",
        "not_corrected",
        "odd_ending",
        "old_store",
        "old_verdicts",
        "other_verdicts",
        "possible_copy",
        "reasoning_in_text",
        "reasoning_unjudged",
        "reasoning_unlabelled",
        "recall_assumed",
        "refusals_redone",
        "retries_unseen",
        "scorers_skipped",
        "secret_not_told",
        "server_moved",
        "settings_pooled",
        "spec_changed",
        "stopping_overridden",
        "threshold_out_of_range",
        "tool_not_seen",
        "unfilled_placeholder",
        "unread_text",
        "unsure_labels",
    }
)
