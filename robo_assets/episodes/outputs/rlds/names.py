"""A dataset's name as TensorFlow Datasets will open it."""

import re

# Given one of these names, TFDS 4.9.10 looks for its own dataset and not for the folder.
_TFDS_OWN = """
    abstract_reasoning accentdb aeslc aflw2k3d ag_news_subset ai2_arc ai2_arc_with_ir ai2dcaption aloha_mobile
    amazon_us_reviews anli answer_equivalence arc asimov_dilemmas_auto_val asimov_dilemmas_scifi_train
    asimov_dilemmas_scifi_val asimov_injury_val asimov_multimodal_auto_val asimov_multimodal_manual_val
    asimov_v2_constraints_with_rationale asimov_v2_constraints_without_rationale asimov_v2_injuries asimov_v2_videos
    asqa asset assin2 asu_table_top_converted_externally_to_rlds austin_buds_dataset_converted_externally_to_rlds
    austin_sailor_dataset_converted_externally_to_rlds austin_sirius_dataset_converted_externally_to_rlds
    bair_robot_pushing_small bc_z bccd beans bee_dataset beir berkeley_autolab_ur5 berkeley_cable_routing
    berkeley_fanuc_manipulation berkeley_gnm_cory_hall berkeley_gnm_recon berkeley_gnm_sac_son
    berkeley_mvp_converted_externally_to_rlds berkeley_rpt_converted_externally_to_rlds big_patent bigearthnet
    billsum binarized_mnist binary_alpha_digits ble_wind_field blimp booksum bool_q bot_adversarial_dialogue bridge
    bridge_data_msr bucc c4 c4_wsrs caltech101 caltech_birds2010 caltech_birds2011 cardiotox cars196 cassava
    cats_vs_dogs celeb_a celeb_a_hq cfq cherry_blossoms chexpert cifar10 cifar100 cifar100_n cifar10_1
    cifar10_corrupted cifar10_h cifar10_n citrus_leaves cityscapes civil_comments clevr clic clinc_oos cmaterdb
    cmu_franka_exploration_dataset_converted_externally_to_rlds cmu_play_fusion cmu_stretch cnn_dailymail coco
    coco_captions coil100 colorectal_histology colorectal_histology_large columbia_cairlab_pusht_real common_voice
    conll2002 conll2003 conq_hose_manipulation controlled_noisy_web_labels coqa corr2cause cos_e cosmos_qa covid19
    covid19sum covr crema_d criteo cs_restaurants curated_breast_imaging_ddsm cycle_gan d4rl_adroit_door
    d4rl_adroit_hammer d4rl_adroit_pen d4rl_adroit_relocate d4rl_antmaze d4rl_mujoco_ant d4rl_mujoco_halfcheetah
    d4rl_mujoco_hopper d4rl_mujoco_walker2d dart databricks_dolly davis deep1b deep_weeds
    definite_pronoun_resolution dementiabank diabetic_retinopathy_detection diamonds dices div2k
    dlr_edan_shared_control_converted_externally_to_rlds dlr_sara_grid_clamp_converted_externally_to_rlds
    dlr_sara_pour_converted_externally_to_rlds dmlab dobbe doc_nli dolma dolphin_number_word domainnet
    downsampled_imagenet drop dsprites dtd duke_ultrasound e2e_cleaned efron_morris75 emnist eraser_multi_rc esnli
    eth_agent_affordances eurosat fashion_mnist flic flores fmb food101 forest_fires fractal20220817_data fuss gap
    geirhos_conflict_stimuli gem genomics_ood german_credit_numeric gigaword glove100_angular glue goemotions
    gov_report gpt3 gref groove grounded_scan gsm8k gtzan gtzan_music_speech hellaswag higgs hillstrom
    horses_or_humans howell i_naturalist2017 i_naturalist2018 i_naturalist2021
    iamlab_cmu_pickup_insert_converted_externally_to_rlds imagenet2012 imagenet2012_corrupted imagenet2012_fewshot
    imagenet2012_multilabel imagenet2012_real imagenet2012_subset imagenet_a imagenet_lt imagenet_pi imagenet_r
    imagenet_resized imagenet_sketch imagenet_v2 imagenette imagewang imdb_reviews imperialcollege_sawyer_wrist_cam
    io_ai_tech irc_disentanglement iris istella jaco_play kaist_nonprehensile_converted_externally_to_rlds kddcup99
    kitti kmnist kuka laion400m lambada lbpp lfw librispeech librispeech_lm libritts ljspeech lm1b locomotion
    lost_and_found lsun lvis malaria maniskill_dataset_converted_externally_to_rlds math_dataset math_qa mctaco
    media_sum mimic_play mlqa mnist mnist_corrupted movie_lens movie_rationales movielens moving_mnist mrqa mslr_web
    mt_opt mtnt multi_news multi_nli multi_nli_mismatch natural_instructions natural_questions
    natural_questions_open newsroom nsynth nyu_depth_v2 nyu_door_opening_surprising_effectiveness
    nyu_franka_play_dataset_converted_externally_to_rlds nyu_rot_dataset_converted_externally_to_rlds ogbg_molpcba
    omniglot open_images_challenge2019_detection open_images_v4 openbookqa opinion_abstracts opinosis opus
    oxford_flowers102 oxford_iiit_pet para_crawl pass patch_camelyon paws_wiki paws_x_wiki penguins pet_finder pg19
    piqa places365_small placesfull plant_leaves plant_village plantae_k plex_robosuite pneumonia_mnist protein_net
    q_re_cc qa4mre qasc qm9 quac quality quickdraw_bitmap race radon real_toxicity_prompts reddit
    reddit_disentanglement reddit_tifu ref_coco resisc45 rlu_atari rlu_atari_checkpoints
    rlu_atari_checkpoints_ordered rlu_control_suite rlu_dmlab_explore_object_rewards_few
    rlu_dmlab_explore_object_rewards_many rlu_dmlab_rooms_select_nonmatching_object rlu_dmlab_rooms_watermaze
    rlu_dmlab_seekavoid_arena01 rlu_locomotion rlu_rwrl robo_ai_u_r5e robo_set robomimic_mg robomimic_mh
    robomimic_ph robonet robosuite_panda_pick_place_can roboturk rock_paper_scissors rock_you s3o4d
    salient_span_wikipedia samsum savee scan scene_parse150 schema_guided_dialogue sci_tail scicite
    scientific_papers scrolls segment_anything sentiment140 shapes3d sift1m simpte siscore smallnorb smart_buildings
    smartwatch_gestures snli so2sat speech_commands spoc_robot spoken_digit squad squad_question_generation
    stanford_dogs stanford_hydra_dataset_converted_externally_to_rlds
    stanford_kuka_multimodal_dataset_converted_externally_to_rlds stanford_mask_vit_converted_externally_to_rlds
    stanford_online_products stanford_robocook_converted_externally_to_rlds star_cfq starcraft_video stl10
    story_cloze summscreen sun397 super_glue svhn_cropped symmetric_solids taco_play tao tatoeba ted_hrlr_translate
    ted_multi_translate tedlium tf_flowers the300w_lp tidybot tiny_shakespeare titanic
    tokyo_u_lsmo_converted_externally_to_rlds toto trec trivia_qa tydi_qa uc_merced ucf101
    ucsd_kitchen_dataset_converted_externally_to_rlds ucsd_pick_and_place_dataset_converted_externally_to_rlds
    uiuc_d3field unified_qa universal_dependencies unnatural_instructions usc_cloth_sim_converted_externally_to_rlds
    user_libri_audio user_libri_text utaustin_mutex utokyo_pr2_opening_fridge_converted_externally_to_rlds
    utokyo_pr2_tabletop_manipulation_converted_externally_to_rlds utokyo_saytap_converted_externally_to_rlds
    utokyo_xarm_bimanual_converted_externally_to_rlds utokyo_xarm_pick_and_place_converted_externally_to_rlds vctk
    vima_converted_externally_to_rlds viola visual_domain_decathlon voc voxceleb voxforge wake_vision
    waymo_open_dataset web_graph web_nlg web_questions webvid wider_face wiki40b wiki_auto wiki_bio wiki_dialog
    wiki_table_questions wiki_table_text wikiann wikihow wikipedia wikipedia_toxicity_subtypes wine_quality
    winogrande wit wit_kaggle wmt13_translate wmt14_translate wmt15_translate wmt16_translate wmt17_translate
    wmt18_translate wmt19_translate wmt_t2t_translate wmt_translate wordnet wsc273 xnli xquad xsum xtreme_pawsx
    xtreme_pos xtreme_s xtreme_xnli yahoo_ltrc yelp_polarity_reviews yes_no youtube_vis
"""
TFDS_OWN = frozenset(_TFDS_OWN.split())


def tfds_name(name: str) -> str:
    """Lower case, digits and underscores, from a letter on. `manifest/` is taken."""
    name = re.sub("[^a-z0-9_]", "_", name.lower())
    if name in TFDS_OWN:
        return f"{name}_rlds"
    return name if name[0].isalpha() and name != "manifest" else f"dataset_{name}"
